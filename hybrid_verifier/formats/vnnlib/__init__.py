"""VNN-LIB 1 and 2: properties in, and VNN-COMP's result files out."""
