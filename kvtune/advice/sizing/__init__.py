"""How large each tier should be, and what it is worth."""
