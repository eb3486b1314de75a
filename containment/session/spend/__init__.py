"""What a session's model calls use and cost, and the budget on that.

totals      the sums over all of a session's runs, as they are stored
unpriced    a call whose model has no known price
uncounted   a call whose reply gave no counts, or only some
estimate    what a budget takes an uncounted call to have used. It is never shown as spend
"""
