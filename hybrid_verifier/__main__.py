"""`python -m hybrid_verifier`."""

from hybrid_verifier.cli import main

if __name__ == "__main__":
    main()
