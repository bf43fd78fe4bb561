"""The command line: it reads options, calls `kvtune.commands` and writes the result."""
