"""Each verdict's colour in a chart, in the order drawn: unknown between proved and refuted.

Blue against orange, and four lightnesses: apart for the colour-blind, and in grey print.
"""

from hybrid_verifier.search.answer import Verdict

COLOURS = {
    Verdict.VERIFIED: "#1565a8",
    Verdict.UNKNOWN: "#cbd1d8",
    Verdict.FALSIFIED: "#e8801a",
    Verdict.ERROR: "#33223b",
}
