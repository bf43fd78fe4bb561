"""Models with windowed or recurrent layers, which can resume a prompt only at some points."""
