from hybrid_verifier.proof.checking import check as check
