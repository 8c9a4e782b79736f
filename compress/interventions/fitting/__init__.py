"""Statistics of calibration data: what each unit is worth, and how the rest make up for it."""
