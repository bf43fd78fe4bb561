"""What `forecast` and the plug-ins share. It needs only numpy, so that engines can load it."""
