from tests.backends import Case

CASES = [Case("bwrap")]
