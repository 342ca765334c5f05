from birdsight.cli import main

main()
