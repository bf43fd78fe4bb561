"""What each command's report says, whatever it is drawn on."""
