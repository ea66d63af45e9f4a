"""What users hold: thin classes that summarise, plot and save what the layers below compute."""
