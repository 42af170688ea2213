"""The whole ascent as one Triton kernel, with one program for each tile of rows."""
