"""A fingerprint of a user's code: all that it is made of, and nothing else of its file."""

from detmpi.core.fingerprint.walk import Parts, Walk, describe, is_library, sha256_of

__all__ = ["Parts", "Walk", "describe", "is_library", "sha256_of"]
