"""The Int8 operators, embedding tables quantized row by row, and codebooks."""
