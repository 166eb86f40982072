"""What the analysis gave, as text, a page, figures, CSV, JSON, LaTeX or a trace."""
