"""The report's charts, as options for Apache ECharts."""
