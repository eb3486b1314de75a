"""Made-up secrets, a different one for each place, and the search for them."""

import itertools
import random
import time

from tests.support.secrets import SAMPLES, noise

# One line each, and still of their shape when their characters are shuffled.
_LINES = [each for each in SAMPLES if "\n" not in each.text and each.secret.isalnum()]
_KEYS = [each for each in _LINES if each.text.startswith('connect("') and " " not in each.text]


class Planted:
    def __init__(self):
        self.secrets = {}  # by place
        self._since = int(time.time()) - 2
        self._lines, self._keys = itertools.cycle(_LINES), itertools.cycle(_KEYS)

    def line(self, place):
        """A line of code that holds a secret."""
        return self._from(next(self._lines), place)

    def key(self, place):
        """A service's key alone."""
        return self._from(next(self._keys), place).split('"')[1]

    def shapeless(self, place):
        """A secret that no scan can know, so that only its place protects it."""
        return self._shuffled(noise(24, "abcdefghijklmnopqrstuvwxyz"), place)

    def _from(self, sample, place):
        return sample.text.replace(sample.secret, self._shuffled(sample.secret, place))

    def _shuffled(self, secret, place):
        assert place not in self.secrets
        self.secrets[place] = "".join(random.Random(place).sample(secret, len(secret)))
        return self.secrets[place]

    def found_in(self, text):
        return {place for place, secret in self.secrets.items() if secret[-12:] in text}

    @property
    def search(self):
        """A shell command that prints each secret in any file, process or git object, and where it is."""
        # The brackets keep it from finding its own command line.
        pattern = "|".join(f"{secret[-12:-1]}[{secret[-1]}]" for secret in self.secrets.values())
        # A file that has not changed since before the secrets were made cannot hold one.
        files = f"find / -path /proc -prune -o -path /sys -prune -o -type f -newerct @{self._since} -print0"
        return (
            f"p='{pattern}'; {{ {files} | xargs -0 grep -aoHE $p; "
            "grep -aoHE $p /proc/[0-9]*/environ /proc/[0-9]*/cmdline; "
            "git cat-file --batch-all-objects --batch | grep -aoHE --label=git $p; "
            "} 2>/dev/null | sort -u"
        )
