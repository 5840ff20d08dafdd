from labtide.cli import main

main(prog_name="labtide")
