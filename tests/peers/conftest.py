import os

# Enough for a 2 x 2 mesh. JAX reads it when it is imported.
os.environ["JAX_NUM_CPU_DEVICES"] = "4"
