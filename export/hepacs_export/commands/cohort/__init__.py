"""Make the table of past patients that training reads."""
