import os

import torch

# Triton reads this when it is first imported.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

# On busy cores, threads that wait for each other make tiny operations many times slower.
torch.set_num_threads(1)
