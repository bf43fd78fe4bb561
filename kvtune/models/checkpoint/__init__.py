"""Reading a Hugging Face checkpoint's config files as the engines do."""
