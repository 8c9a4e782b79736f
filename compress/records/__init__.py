"""Everything that is stored: cuts, plans, results and the bundle's manifest."""
