"""What a flight hands over: the CSV files, report.html and the annotated video."""
