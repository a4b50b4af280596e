from fedgeom.cli import main

main()
