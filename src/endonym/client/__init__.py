"""Chat models behind one async interface, with caching, a budget and a concurrency limit.

`base.py` defines the interface, `ChatClient`. `scheduler.py` runs many requests on any client.
"""
