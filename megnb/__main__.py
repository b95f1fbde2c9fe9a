from megnb.cli import main

main(prog_name="megnb")
