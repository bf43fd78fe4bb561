"""`forecast` in SGLang's radix cache."""
