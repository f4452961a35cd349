"""Key derivation, encryption, calendar links, membership proofs and TLS certificates."""
