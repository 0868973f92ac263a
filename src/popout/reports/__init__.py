"""Tables, plots and image grids that compare methods. The tables require no extra; `report` writes a whole report."""
