"""The compiler's intermediate representation: methods, delegates and instructions."""
