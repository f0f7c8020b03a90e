export LD_LIBRARY_PATH=/run/udapl/lib/udapl"${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
export LD_PRELOAD="${LD_PRELOAD:+$LD_PRELOAD:}"/run/udapl/lib/udapl/libudapl-preload.so
export DAT_RUN=1
export DAT_RUN_RAILS='soft 10.77.0.0/24, 10.77.1.0/24'
export I_MPI_DAPL_TRANSLATION_CACHE="${I_MPI_DAPL_TRANSLATION_CACHE-1}"
export I_MPI_DAPL_DIRECT_COPY_THRESHOLD="${I_MPI_DAPL_DIRECT_COPY_THRESHOLD-100000}"
export I_MPI_DAPL_BUFFER_SIZE="${I_MPI_DAPL_BUFFER_SIZE-33000}"
export I_MPI_DAPL_BUFFER_NUM="${I_MPI_DAPL_BUFFER_NUM-8}"
export DAT_STAND_IN=ofa-v2-rails
[ -n "${I_MPI_FABRICS-}" ] || export I_MPI_FABRICS=shm:dapl DAT_RUN_FABRICS=shm:dapl
[ -n "${DAPL_SOFT_KEY+set}" ] || export DAPL_SOFT_KEY="$(/run/udapl/bin/datctl key)"
