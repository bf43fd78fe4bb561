"""What each engine can be told to do, and how to tell it."""
