"""The search for the best policy per tier, and the reasons for it."""
