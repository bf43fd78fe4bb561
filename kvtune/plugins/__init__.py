"""What runs inside an engine. It needs only numpy."""
