from skysweep.cli.main import main

main(prog_name="skysweep")
