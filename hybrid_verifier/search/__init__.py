"""From a question to an answer: attack, bounds, splits and solver leaves."""
