"""What each section of the report says, worked out from the records."""
