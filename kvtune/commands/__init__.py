"""One options record and one function a command, for the command line and Python alike.

Heavy modules are imported only once a command runs, so that `--help` is quick.
"""
