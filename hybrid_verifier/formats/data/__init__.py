"""What the columns, arrays and axes of the user's data stand for."""
