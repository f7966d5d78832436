from hdstream.cli import main

main(prog_name="hdstream")
