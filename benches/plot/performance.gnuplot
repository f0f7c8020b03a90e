set terminal svg size 960,420 font 'sans,13' background 'white'
set output 'performance.svg'
set multiplot layout 1,2
set logscale x 2
set xrange [8:4194304]
set xtics ('8' 8, '64' 64, '512' 512, '4K' 4096, '32K' 32768, '256K' 262144, '2M' 2097152)
set xlabel 'message size, bytes'
set grid linecolor '#cccccc'
set key top left reverse Left

array ways = ['soft', 'soft-ring', 'shm', 'soft-tcp', 'tcp']
array titles = ['soft', 'soft, no cross-memory calls', 'Intel MPI shm', 'soft-tcp', 'Intel MPI tcp']
set linetype 1 linecolor '#0072b2' linewidth 2.5
set linetype 2 linecolor '#56b4e9' linewidth 1.5
set linetype 3 linecolor '#0072b2' linewidth 1.5 dashtype 2
set linetype 4 linecolor '#d55e00' linewidth 2.5
set linetype 5 linecolor '#d55e00' linewidth 1.5 dashtype 2

set title 'IMB PingPong: time one way, microseconds'
set logscale y
plot for [i = 1:5] ways[i].'.points' using 1:2 with lines linetype i title titles[i]

set title 'IMB PingPong: bandwidth, GB/s'
unset logscale y
unset key
plot for [i = 1:5] ways[i].'.points' using 1:($1 / $2 / 1000) with lines linetype i
unset multiplot
