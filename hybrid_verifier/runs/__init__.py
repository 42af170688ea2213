"""Many questions at once: their results, their order, the cores they share, and their folder."""
