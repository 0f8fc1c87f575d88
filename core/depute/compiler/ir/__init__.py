"""The compiler's own data: a method, a delegate, and the instructions that a method becomes."""
