"""Proves a certificate's claim again. docs/certificates.md gives an order to read it in.

It shares the model's readers and `network` with the rest of the package, and nothing else.
"""
