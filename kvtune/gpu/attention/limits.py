"""What the Triton kernels can run. Importing it needs neither torch nor Triton."""

HEAD_SIZES = (64, 128, 256)
LATENT_SIZES = ((576, 512), (512, 512))  # of a key, and of the start of it that is the value
SMALLEST_PAGE_TOKENS = 16
FIRST_FP8_CAPABILITY = (8, 9)
