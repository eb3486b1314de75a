"""The only way out: proxy, DNS and credential broker.

client      one stream from inside, which names its target to the proxy or dials a made-up address
passage     a client's way to one target: the verdict, the grants it rests on, the stream to the far side
opening     a client's first bytes, which say whether it speaks TLS, HTTP or something else, and to which name
tunnel      bytes passed on unread
exchange    one HTTP request and its response, read and written anew
broker      swaps a placeholder for its secret, and keeps the secret out of what comes back
scrubber    the spellings in which a secret could come back
indirect    the other hosts that a model request asks its provider to contact, as model_requests finds them
buffers     caps the memory that connections hold in the kernel
ledger      what the journal is told, within a budget
"""
