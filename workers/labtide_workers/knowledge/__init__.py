"""What a lab knows beyond one campaign: notes, how they are checked, and how they are found again."""
