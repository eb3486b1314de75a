"""Decrypts the passwords that `mvn --encrypt-password` writes in Maven 3."""

import base64
import hashlib
import re

from cryptography.hazmat.primitives import ciphers, padding

MASTER_KEY = "settings.security"  # what Maven encrypts the master password with


def is_encrypted(password: str) -> bool:
    return re.search(r"(?<![\\$])\{.+\}", password, re.DOTALL) is not None


def decrypted(password: str, key: str) -> str:
    """Decrypt a password. Raises ValueError if it is in another format, or for another key."""
    found = re.search(r"(?<!\\)\{([\w+/=\s]{16,})\}", password)
    # A salt, the length of the filler at the end, the encrypted text, and that filler.
    if not found or len(whole := base64.b64decode(found[1])) < 9:
        raise ValueError("not an encrypted password")
    digest = hashlib.sha256(key.encode() + whole[:8]).digest()
    cipher = ciphers.Cipher(ciphers.algorithms.AES(digest[:16]), ciphers.modes.CBC(digest[16:])).decryptor()
    padded = cipher.update(whole[9 : len(whole) - whole[8]]) + cipher.finalize()
    unpadder = padding.PKCS7(128).unpadder()
    return (unpadder.update(padded) + unpadder.finalize()).decode()
