"""What a fit returns: draws, their summary, and any problems in plain words."""
