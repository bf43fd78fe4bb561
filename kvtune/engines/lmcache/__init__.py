"""LMCache: its rules, its policy and its flags."""
