from _tensorpress_launch import main

main()
