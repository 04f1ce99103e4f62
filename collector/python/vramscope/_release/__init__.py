"""What a released model still holds, and the references that hold it."""
