"""The only way out: proxy, DNS and credential broker."""
